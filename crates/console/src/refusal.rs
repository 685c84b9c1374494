//! The one place where errors get HTTP's statuses.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use chiplog_broker::observe::Unseen;
use chiplog_log::Error;

#[derive(Debug)]
pub(crate) struct Refusal {
    status: StatusCode,
    message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<Unseen> for Refusal {
    fn from(unseen: Unseen) -> Self {
        let status = match unseen {
            Unseen::Unready(_) => StatusCode::SERVICE_UNAVAILABLE,
            Unseen::Denied(_) => StatusCode::FORBIDDEN,
            Unseen::Missing(_) => StatusCode::NOT_FOUND,
        };
        Self::new(status, unseen)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::OutOfRange { .. } | Error::Config(_) => StatusCode::BAD_REQUEST,
            Error::Closed(_) | Error::Truncated(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self { status, message } = self;
        let mut response = (status, Json(serde_json::json!({ "error": message }))).into_response();
        if status == StatusCode::UNAUTHORIZED {
            // Basic is taken too, but naming it would have browsers ask for it and remember it.
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
