//! The one place where errors are mapped to HTTP statuses.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use chiplog_broker::observe::Unseen;
use chiplog_log::Error;

#[derive(Debug)]
pub(crate) struct HttpError {
    status: StatusCode,
    message: String,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<Unseen> for HttpError {
    fn from(unseen: Unseen) -> Self {
        let status = match unseen {
            Unseen::Unready(_) => StatusCode::SERVICE_UNAVAILABLE,
            Unseen::Denied(_) => StatusCode::FORBIDDEN,
            Unseen::Missing(_) => StatusCode::NOT_FOUND,
            Unseen::Invalid(_) => StatusCode::BAD_REQUEST,
            Unseen::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, unseen)
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        Unseen::from(error).into()
    }
}

impl From<chiplog_bucket::Error> for HttpError {
    fn from(error: chiplog_bucket::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let Self { status, message } = self;
        let mut response = (status, Json(serde_json::json!({ "error": message }))).into_response();
        if status == StatusCode::UNAUTHORIZED {
            // Basic is accepted too, but naming it would make browsers prompt for it and cache it.
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
