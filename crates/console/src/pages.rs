//! The files of the pages, which are compiled into the program.

use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;

use crate::http_error::HttpError;

macro_rules! files {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../pages/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files! {
    "index.html" "icon.svg" "base.css" "figures.css" "sandbox.css"
    "main.js" "api.js" "dom.js" "format.js" "login.js" "route.js" "widgets.js"
    "explorer/overview.js" "explorer/topics.js" "explorer/partition.js" "explorer/strip.js"
    "explorer/segment.js" "explorer/records.js" "explorer/payload.js" "explorer/lookup.js" "explorer/restorable.js"
    "explorer/quotas.js" "explorer/mirrors.js" "explorer/in-flight.js"
    "explorer/trace.js" "explorer/groups.js" "explorer/changes.js" "explorer/bucket.js"
    "explorer/places.js" "explorer/search.js" "explorer/searcher.js" "explorer/rates.js"
    "sandbox/page.js" "sandbox/driver.js" "sandbox/stage.js" "sandbox/settings.js"
    "sandbox/plot.js" "sandbox/walkthrough.js" "sandbox/steps.js"
};

pub(crate) async fn serve(uri: Uri) -> Result<impl IntoResponse, HttpError> {
    let wanted = Some(uri.path().trim_start_matches('/')).filter(|path| !path.is_empty());
    let found = FILES.iter().find(|(name, _)| *name == wanted.unwrap_or("index.html"));
    let (name, content) =
        found.ok_or(HttpError::new(StatusCode::NOT_FOUND, "there is no such path"))?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(header::CONTENT_TYPE, kind)], *content))
}
