//! `/healthz` and `/readyz`.

use std::sync::Arc;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

/// A server that can be probed. Neither answer may wait for the server's own threads.
pub(crate) trait Probed: Send + Sync + 'static {
    /// The checks that `/readyz?exclude=` may name.
    const OPTIONAL_CHECKS: &[&str];

    /// What is wrong that only a restart can mend.
    fn fault(&self) -> Option<String>;

    fn why_not_ready(&self, excluded: &[&str]) -> Option<String>;
}

pub(crate) fn router<S: Probed>() -> Router<Arc<S>> {
    Router::new().route("/healthz", get(health::<S>)).route("/readyz", get(readiness::<S>))
}

async fn health<S: Probed>(State(server): State<Arc<S>>) -> Response {
    answer(server.fault())
}

async fn readiness<S: Probed>(State(server): State<Arc<S>>, RawQuery(query): RawQuery) -> Response {
    match excluded(&query.unwrap_or_default(), S::OPTIONAL_CHECKS) {
        Ok(excluded) => answer(server.why_not_ready(&excluded)),
        Err(mistake) => (StatusCode::BAD_REQUEST, mistake + "\n").into_response(),
    }
}

fn answer(failure: Option<String>) -> Response {
    match failure {
        None => "ok\n".into_response(),
        Some(failure) => (StatusCode::SERVICE_UNAVAILABLE, failure + "\n").into_response(),
    }
}

/// `exclude` may be repeated, as for Kubernetes's own servers, or list several checks with commas.
fn excluded<'a>(query: &str, known: &[&'a str]) -> Result<Vec<&'a str>, String> {
    let pairs: Vec<(String, String)> = serde_urlencoded::from_str(query).map_err(|cause| cause.to_string())?;
    let names = pairs.iter().filter(|(key, _)| key == "exclude").flat_map(|(_, list)| list.split(','));
    let check = |name: &str| {
        let found = known.iter().copied().find(|known| *known == name.trim());
        found.ok_or_else(|| format!("there is no check {name:?} to exclude; this server has {}", known.join(" and ")))
    };
    names.map(check).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checks_are_excluded_by_name_and_an_unknown_name_is_an_error() {
        let read = |query| excluded(query, &["a", "b"]);
        assert_eq!(read("t=1"), Ok(vec![]));
        for query in ["exclude=a&exclude=b", "exclude=a,b", "exclude=a%2C+b"] {
            assert_eq!(read(query), Ok(vec!["a", "b"]), "{query}");
        }
        assert_eq!(read("exclude=a,%0A"), Err(r#"there is no check "\n" to exclude; this server has a and b"#.into()));
        assert!(read("exclude=").is_err());
    }
}
