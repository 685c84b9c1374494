//! Sending a body in small pieces, with pauses for the threads that wait for a core.
//!
//! `object_store` hands a whole body to the socket, which can keep a core busy for milliseconds.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use object_store::client::{HttpError, HttpErrorKind, HttpRequest, HttpResponse};
use object_store::{ClientConfigKey, ClientOptions};
use reqwest::{Body, Client, Request};

use crate::objects::InPieces;

const PIECE_BYTES: usize = 256 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct PieceSender(Client);

impl PieceSender {
    /// `None` if the `options` name a proxy or change whom to trust, which only `object_store` honours.
    pub fn new(options: &ClientOptions) -> Option<Self> {
        use ClientConfigKey::{
            AllowHttp, AllowInvalidCertificates, NoSystemCertificates, ProxyUrl,
        };
        let is_usual =
            |key| options.get_config_value(&key) == ClientOptions::new().get_config_value(&key);
        let builder = Client::builder().http1_only().connect_timeout(CONNECT_TIMEOUT);
        let builder = builder.user_agent("chiplog").https_only(is_usual(AllowHttp));
        let are_usual =
            [ProxyUrl, AllowInvalidCertificates, NoSystemCertificates].into_iter().all(is_usual);
        are_usual.then(|| builder.build().ok().map(Self))?
    }

    pub async fn send(
        &self,
        request: HttpRequest,
        InPieces(payload, mut courtesy): InPieces,
    ) -> Result<HttpResponse, HttpError> {
        let pieces = payload.into_iter().flat_map(pieces).map(move |piece| {
            courtesy.iter_mut().for_each(|courtesy| courtesy.give_way());
            Ok::<_, Infallible>(piece)
        });
        let answer = async {
            let request =
                Request::try_from(request.map(|_| Body::wrap_stream(stream::iter(pieces))))?;
            let answer = self.0.execute(request).await?;
            let (status, headers) = (answer.status(), answer.headers().clone());
            let mut response = HttpResponse::new(answer.bytes().await?.into());
            (*response.status_mut(), *response.headers_mut()) = (status, headers);
            Ok(response)
        };
        // No name is used twice, so any upload may be repeated.
        answer.await.map_err(|error: reqwest::Error| {
            HttpError::new(HttpErrorKind::Request, error.without_url())
        })
    }
}

fn pieces(mut block: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        (!block.is_empty()).then(|| block.split_to(block.len().min(PIECE_BYTES)))
    })
}
