//! Answering scrapes of a server's metrics, a few at a time.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use tokio::sync::Semaphore;

use crate::memory::Unsent;
use crate::problem::Problem;

/// With many topics, the metrics take megabytes until their scraper has read them.
const MAX_SCRAPES: usize = 4;

/// The scrapes of one server that are being rendered or sent.
pub(crate) struct Scrapes(Arc<Semaphore>);

impl Default for Scrapes {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_SCRAPES)))
    }
}

impl Scrapes {
    /// `render` runs on a worker, and is told whether to compress.
    pub(crate) async fn answer(
        &self,
        admitted: Result<(), Problem>,
        headers: &HeaderMap,
        render: impl FnOnce(bool) -> Result<Vec<u8>, Problem> + Send + 'static,
    ) -> Response {
        let accepted = headers.get(ACCEPT_ENCODING).and_then(|list| list.to_str().ok()).unwrap_or_default();
        let compress = accepted.split(',').any(|encoding| encoding.trim() == "gzip");
        let scrape = async {
            admitted?;
            let _permit = self.0.clone().acquire_owned().await.map_err(Problem::failed)?;
            let work = move || render(compress).map(|text| Unsent { bytes: text.into(), _permit });
            tokio::task::spawn_blocking(work).await.map_err(Problem::failed)?
        };
        let kind = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
        match scrape.await {
            Ok(scrape) => {
                (kind, compress.then_some([(CONTENT_ENCODING, "gzip")]), Bytes::from_owner(scrape)).into_response()
            }
            Err(problem) => (problem.status, problem.text + "\n").into_response(),
        }
    }
}
