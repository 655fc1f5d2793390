//! Showing how far long work has got, on standard error if that is a terminal.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// It vanishes when it is dropped.
pub(crate) fn counter(doing: &'static str, total: u64) -> ProgressBar {
    started(ProgressBar::new(total).with_prefix(doing), "{prefix} {wide_bar} {human_pos} of {human_len} {msg}")
}

/// The same for work whose end is not known.
pub(crate) fn tally(done: &'static str) -> ProgressBar {
    started(ProgressBar::no_length().with_prefix(done), "{spinner} {human_pos} {prefix}")
}

fn started(bar: ProgressBar, template: &str) -> ProgressBar {
    bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
    bar.enable_steady_tick(Duration::from_millis(200));
    bar.with_finish(ProgressFinish::AndClear)
}

/// Does `work` for a few items at a time, and returns the results in the items' order.
pub(crate) async fn each<'a, I, T, E>(
    doing: &'static str,
    items: &'a [I],
    work: impl AsyncFn(&'a I) -> Result<T, E>,
) -> Result<Vec<T>, E> {
    const AT_ONCE: usize = 8;
    let bar = counter(doing, items.len() as u64);
    stream::iter(items).map(|item| work(item)).buffered(AT_ONCE).inspect(|_| bar.inc(1)).try_collect().await
}

/// Counts the seconds of a wait.
pub(crate) async fn for_a_while(doing: &'static str, wait: Duration) {
    let bar = counter(doing, wait.as_secs());
    let counting = async {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            bar.inc(1);
        }
    };
    let _: Result<(), _> = tokio::time::timeout(wait, counting).await;
}
