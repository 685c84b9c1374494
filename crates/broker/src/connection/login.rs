//! SaslHandshake and SaslAuthenticate, and what a connection may ask before and after them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chiplog_security::sasl::bearer::{BearerMessage, Identity, TokenRefusal};
use chiplog_security::sasl::{Challenge, Mechanism, Password, Refused};
use chiplog_wire::messages::*;
use chiplog_wire::{Code, Replies, Request, RequestHead, text};
use tokio::time::{Instant, sleep};

use super::Close;
use crate::Settings;
use crate::api::Caller;
use crate::auth::{Authenticator, Authorizer};
use crate::meters::BrokerMeters;
use crate::settings::Listener;

/// What logins need of the broker.
pub(crate) struct LoginContext {
    pub settings: Arc<Settings>,
    pub authenticator: Arc<Authenticator>,
    pub authorizer: Arc<Authorizer>,
    pub meters: Arc<BrokerMeters>,
}

pub(super) struct LoginSession {
    listener: Arc<Listener>,
    stage: LoginStage,
    /// After version 0 of the handshake, SASL's messages come in frames without a header.
    is_bare: bool,
    /// Who has logged in. Logging in again changes only how long that holds.
    login: Option<LoggedInUser>,
}

enum LoginStage {
    Greeting,
    Chosen(Mechanism),
    Challenged(Box<Challenge>),
    LoggedIn,
}

struct LoggedInUser {
    user: String,
    /// Whether the user is in the metadata, and not in the settings.
    is_stored: bool,
    lifetime: Option<Duration>,
    end: Option<Instant>,
}

/// Why a login fails.
enum FailedLogin {
    /// With the user that the client claims to be.
    Refused(Refused, Option<String>),
    Token(TokenRefusal),
}

impl LoginSession {
    pub fn new(listener: &Arc<Listener>) -> Self {
        let stage =
            if listener.logins.is_some() { LoginStage::Greeting } else { LoginStage::LoggedIn };
        Self { listener: listener.clone(), stage, is_bare: false, login: None }
    }

    pub fn is_logged_in(&self) -> bool {
        matches!(self.stage, LoginStage::LoggedIn)
    }

    /// Whether `frame` is part of a login.
    pub fn wants(&self, frame: &[u8]) -> bool {
        let key = frame.first_chunk().copied().map(i16::from_be_bytes);
        self.is_bare
            || matches!(key, Some(SaslHandshakeRequest::KEY | SaslAuthenticateRequest::KEY))
    }

    /// Fails unless it may make any other request, which has this `key`.
    pub fn admit(&self, context: &LoginContext, key: i16) -> Result<(), Close> {
        let exists = |user| context.authenticator.is_stored(user);
        Err(Close::Login(
            match (&self.stage, &self.login) {
                (LoginStage::LoggedIn, Some(LoggedInUser { end: Some(end), .. }))
                    if *end <= Instant::now() =>
                {
                    "the client did not log in again before its token expired or connections.max.reauth.ms ran out"
                }
                (LoginStage::LoggedIn, Some(LoggedInUser { user, is_stored: true, .. }))
                    if !exists(user) =>
                {
                    "the client's user was deleted"
                }
                (LoginStage::LoggedIn, _) => return Ok(()),
                (LoginStage::Greeting, _) if key == ApiVersionsRequest::KEY => return Ok(()),
                _ => "the client has not logged in",
            }
            .into(),
        ))
    }

    /// Answers a frame that it [wants](Self::wants).
    pub async fn handle(
        &mut self,
        context: &LoginContext,
        caller: &mut Caller,
        mut frame: Bytes,
        replies: &mut Replies,
    ) -> Result<(), Close> {
        if self.is_bare {
            return self
                .step(context, caller, &frame)
                .await
                .map(|answer| replies.push_bare(&answer))
                .map_err(|(reason, _)| reason);
        }
        let head = RequestHead::parse(&mut frame)?;
        if head.key == SaslHandshakeRequest::KEY {
            let (response, outcome) = self.shake_hands(&head.decode(frame, 1)?, head.version);
            replies.push(&head, &response)?;
            return outcome;
        }
        let (request, response) = (
            head.decode::<SaslAuthenticateRequest>(frame, 16)?,
            SaslAuthenticateResponse::default(),
        );
        let refusal = |code: Code, reason: String| {
            response.clone().with_error_code(code.code()).with_error_message(Some(text(reason)))
        };
        if let LoginStage::Greeting | LoginStage::LoggedIn = self.stage {
            replies
                .push(&head, &refusal(Code::IllegalSaslState, "no login is under way".into()))?;
            return self.admit(context, head.key);
        }
        match self.step(context, caller, &request.auth_bytes).await {
            Ok(answer) => {
                let end = self.login.as_ref().filter(|_| self.is_logged_in() && head.version >= 1);
                let lifetime = end.map_or(0, |login| {
                    login.lifetime.map_or(0, |it| it.as_millis().clamp(1, i64::MAX as u128) as i64)
                });
                Ok(replies.push(
                    &head,
                    &response.with_auth_bytes(answer.into()).with_session_lifetime_ms(lifetime),
                )?)
            }
            Err((reason, told)) => {
                let told = format!("Authentication failed: {told}");
                replies.push(&head, &refusal(Code::SaslAuthenticationFailed, told))?;
                Err(reason)
            }
        }
    }

    fn shake_hands(
        &mut self,
        request: &SaslHandshakeRequest,
        version: i16,
    ) -> (SaslHandshakeResponse, Result<(), Close>) {
        let refusal = |code: Code| SaslHandshakeResponse::default().with_error_code(code.code());
        let Some(logins) = &self.listener.logins else {
            return (refusal(Code::IllegalSaslState), Ok(()));
        };
        let offered = logins.mechanisms.iter().map(|mechanism| mechanism.name().into()).collect();
        let chosen = logins.mechanisms.iter().find(|own| own.name() == request.mechanism.as_str());
        let (response, outcome) = match (chosen, &self.stage) {
            (Some(&mechanism), LoginStage::Greeting | LoginStage::LoggedIn) => {
                (self.stage, self.is_bare) = (LoginStage::Chosen(mechanism), version == 0);
                (SaslHandshakeResponse::default(), Ok(()))
            }
            (Some(_), _) => {
                (refusal(Code::IllegalSaslState), Err("the client began to log in twice".into()))
            }
            (None, _) => {
                let reason = format!(
                    "the client wants to log in by {}, which is not enabled",
                    request.mechanism
                );
                (refusal(Code::UnsupportedSaslMechanism), Err(reason))
            }
        };
        (response.with_mechanisms(offered), outcome.map_err(Close::Login))
    }

    /// Answers one of SASL's messages. Fails with what is logged, and with what the client is told.
    async fn step(
        &mut self,
        context: &LoginContext,
        caller: &mut Caller,
        message: &[u8],
    ) -> Result<Vec<u8>, (Close, String)> {
        let failed = match self.advance(context, caller, message).await {
            Ok(answer) => return Ok(answer),
            Err(failed) => failed,
        };
        context.meters.count_errors(SaslAuthenticateRequest::KEY, &Code::SaslAuthenticationFailed);
        sleep(context.settings.security.refusal_delay).await;
        let logged = match failed {
            FailedLogin::Token(reason) => {
                let told = format!("the token is refused, because {reason}");
                return Err((Close::Login(told.clone()), told));
            }
            FailedLogin::Refused(Refused::Malformed, _) => {
                "the client sent a malformed SASL message".into()
            }
            FailedLogin::Refused(_, Some(user)) if context.authenticator.is_stored(&user) => {
                format!("the client failed to log in as {user}")
            }
            // An unknown name is not logged, because it may be a password in the wrong field.
            FailedLogin::Refused(..) => {
                "the client failed to log in, with a name that no stored user has".into()
            }
        };
        Err((Close::Login(logged), "the user or the password is wrong".into()))
    }

    async fn check_token(&self, message: &[u8]) -> Result<Identity, TokenRefusal> {
        let BearerMessage { acts_as, token } =
            BearerMessage::parse(message).or(Err("its message is malformed"))?;
        let verifier = self.listener.logins.as_ref().and_then(|logins| logins.tokens.as_ref());
        let identity = verifier.ok_or("this listener takes none")?.verify(token).await?;
        let before = self.login.as_ref().map(|login| &login.user);
        let is_same = acts_as.iter().chain(before).all(|user| *user == identity.user);
        is_same.then_some(identity).ok_or("it is for another user")
    }

    async fn advance(
        &mut self,
        context: &LoginContext,
        caller: &mut Caller,
        message: &[u8],
    ) -> Result<Vec<u8>, FailedLogin> {
        let access = context.authenticator.stored();
        let malformed = |refused| FailedLogin::Refused(refused, None);
        // Under SCRAM, a stored user takes precedence over one that the settings name.
        let scram = self.listener.logins.as_ref().map(|logins| &logins.scram);
        let named = |user: &str| {
            scram.filter(|all| all.users.contains_key(user) && !access.users.contains_key(user))
        };
        let mut lifetime = Some(context.settings.security.session()).filter(|span| !span.is_zero());
        let (user, is_stored, answer) =
            match std::mem::replace(&mut self.stage, LoginStage::Greeting) {
                LoginStage::Chosen(Mechanism::Scram(hash)) => {
                    let challenge = |users| Challenge::new(hash, message, users).map_err(malformed);
                    let stored = challenge(&access)?;
                    let (challenge, answer) =
                        named(&stored.0.user).map_or(Ok(stored), challenge)?;
                    self.stage = LoginStage::Challenged(Box::new(challenge));
                    return Ok(answer);
                }
                LoginStage::Chosen(Mechanism::OAuthBearer) => {
                    let identity = self.check_token(message).await.map_err(FailedLogin::Token)?;
                    lifetime = lifetime.into_iter().chain([identity.lifetime]).min();
                    (identity.user, false, Vec::new())
                }
                LoginStage::Challenged(challenge) => {
                    let answer = challenge.finish(message).map_err(|refused| {
                        FailedLogin::Refused(refused, Some(challenge.user.clone()))
                    })?;
                    let is_stored = named(&challenge.user).is_none();
                    (challenge.user, is_stored, answer)
                }
                _ => {
                    let password = Password::parse(message).map_err(malformed)?;
                    let (user, named) = (password.user.clone(), self.listener.logins.as_ref());
                    let is_named = named
                        .and_then(|all| all.users.get(&user))
                        .is_some_and(|right| password.is(right));
                    if !is_named {
                        let checked = context.authenticator.check(password, access).await;
                        checked
                            .map_err(|refused| FailedLogin::Refused(refused, Some(user.clone())))?;
                    }
                    (user, !is_named, Vec::new())
                }
            };
        if self.login.as_ref().is_some_and(|before| before.user != user) {
            return Err(FailedLogin::Refused(Refused::Credentials, Some(user)));
        }
        caller.identify(&context.authorizer, &user);
        let end = lifetime.and_then(|span| Instant::now().checked_add(span));
        (self.stage, self.is_bare, self.login) =
            (LoginStage::LoggedIn, false, Some(LoggedInUser { user, is_stored, lifetime, end }));
        Ok(answer)
    }
}
