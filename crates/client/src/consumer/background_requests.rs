//! Requests that go on in the background, so that one silent broker does not hold up the work with the others.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

/// At most one for each key, so that they neither pile up nor overtake each other. Dropping this ends them.
pub(super) struct BackgroundRequests<K, T>(BTreeMap<K, (Instant, JoinSet<T>)>);

impl<K: Ord, T: Send + 'static> BackgroundRequests<K, T> {
    pub(super) fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Does nothing if the outcome of the key's last request has not been taken.
    pub(super) fn start(&mut self, key: K, request: impl Future<Output = T> + Send + 'static) {
        self.0.entry(key).or_insert_with(|| (Instant::now(), JoinSet::from_iter([request])));
    }

    /// Waits until the key's request is done, or is as old as `max_wait`. In that case it goes on.
    pub(super) async fn outcome(&mut self, key: &K, max_wait: Duration) -> Option<T> {
        let (began, task) = self.0.get_mut(key)?;
        let outcome = timeout(max_wait.saturating_sub(began.elapsed()), task.join_next()).await.ok()?;
        self.0.remove(key);
        outcome?.ok()
    }

    /// Takes the outcomes of those that are done.
    pub(super) fn finished(&mut self) -> Vec<T> {
        let outcomes = self.0.values_mut().filter_map(|(_, task)| task.try_join_next()?.ok()).collect();
        self.0.retain(|_, (_, task)| !task.is_empty());
        outcomes
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn an_overdue_request_goes_on_and_is_not_overtaken() {
        let (mut requests, (answer, answered)) = (BackgroundRequests::new(), oneshot::channel());
        requests.start("slow", async { answered.await.unwrap() });
        requests.start("quick", async { 1 });
        assert_eq!(requests.outcome(&"slow", Duration::ZERO).await, None);
        assert_eq!(requests.outcome(&"quick", Duration::MAX).await, Some(1));

        requests.start("slow", async { 3 });
        answer.send(2).unwrap();
        assert_eq!(requests.outcome(&"slow", Duration::MAX).await, Some(2));
    }
}
