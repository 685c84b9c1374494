//! Uploads to S3 that carry a CRC. By default they carry a SHA-256, which doubles their CPU time.
//!
//! Some servers ignore the CRC, and some refuse it. So a server must first pass a trial.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::aws::{AmazonS3Builder, Checksum};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

use crate::objects::{DAMAGED_IN_TRANSIT, Shortcut};

const BAD_REQUEST: u16 = 400;

/// A client like that of `builder`.
pub(super) fn client(builder: AmazonS3Builder) -> object_store::Result<Shortcut> {
    let has_refused_damage = Arc::<AtomicBool>::default();
    let builder = builder.with_unsigned_payload(true).with_checksum_algorithm(Checksum::CRC64NVME);
    let store = builder.with_http_connector(Connector(has_refused_damage.clone())).build()?;
    Ok(Shortcut { store: Box::new(store), has_refused_damage })
}

#[derive(Debug)]
struct Connector(Arc<AtomicBool>);

/// Damages the trial's upload after its CRC was taken.
#[derive(Debug)]
struct Trial {
    client: HttpClient,
    has_refused_damage: Arc<AtomicBool>,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Trial { client, has_refused_damage: self.0.clone() }))
    }
}

#[async_trait]
impl HttpService for Trial {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if !request.uri().path().ends_with(DAMAGED_IN_TRANSIT) {
            return self.client.execute(request).await;
        }
        *request.body_mut() = vec![0; request.body().content_length()].into();
        let response = self.client.execute(request).await?;
        self.has_refused_damage.store(response.status() == BAD_REQUEST, Relaxed);
        Ok(response)
    }
}
