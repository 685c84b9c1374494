//! `/api/v1/session`: logging in and out.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::access::{ConsoleAuth, Visitor};
use crate::connection::HttpPeer;
use crate::http_error::HttpError;

#[derive(Deserialize)]
pub(crate) struct LoginForm {
    user: String,
    password: String,
}

pub(crate) async fn describe(
    State(auth): State<Arc<ConsoleAuth>>,
    visitor: Result<Visitor, HttpError>,
) -> Json<Value> {
    let (proof, version) = (auth.proof(), env!("CARGO_PKG_VERSION"));
    Json(match visitor {
        Ok(Visitor { user, .. }) => {
            json!({ "proof": proof, "admitted": true, "user": user, "version": version })
        }
        Err(_) => {
            json!({ "proof": proof, "admitted": false, "is_token_printed": auth.is_token_printed })
        }
    })
}

pub(crate) async fn log_in(
    State(auth): State<Arc<ConsoleAuth>>,
    Extension(peer): Extension<HttpPeer>,
    Json(LoginForm { user, password }): Json<LoginForm>,
) -> Result<Json<Value>, HttpError> {
    Ok(Json(json!({ "token": auth.log_in(&user, &password, &peer).await? })))
}

pub(crate) async fn log_out(
    State(auth): State<Arc<ConsoleAuth>>,
    headers: HeaderMap,
) -> Json<Value> {
    auth.log_out(&headers);
    Json(json!({}))
}
