//! `sprocket cluster drain`

use std::time::{Duration, Instant};

use anyhow::ensure;
use sprocket_admin::{AdminError, Cluster, DEFAULT_GRACE, DrainPlan, DrainStatus};
use sprocket_client::Error;

use crate::commands::options::{Confirmation, Options, Purpose};
use crate::output::{self, count};
use crate::time;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Between two lines that say what it waits for.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);
const MAX_NAMES_SHOWN: usize = 5;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The brokerName that the replicas share
    broker: String,
    /// End only when its lag, retries, delays, timers and transactions are gone
    #[arg(long)]
    wait: bool,
    /// How long producers need to learn the new routes; sends are refused after that [default: 45s]
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    grace: Option<Duration>,
    /// Show what would happen and what the broker holds, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Let the broker take messages again
    #[arg(long, conflicts_with_all = ["wait", "grace", "dry_run"])]
    undo: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

pub(super) async fn run(arguments: Arguments, options: &Options) -> anyhow::Result<()> {
    let Arguments { broker, wait, grace, dry_run, undo, confirmation } = arguments;
    let grace = grace.unwrap_or(DEFAULT_GRACE);
    let drain = async |cluster: &Cluster| {
        if undo {
            cluster.stop_draining(&broker).await?;
        } else {
            let plan = cluster.plan_drain(&broker).await?;
            if dry_run {
                let status = cluster.drain_status(&broker, grace).await?;
                let effects =
                    losses(&plan).unwrap_or_else(|| format!("move the writes of {}", count(plan.topic_count, "topic")));
                let shown = serde_json::json!({ "plan": plan, "status": status });
                return options.print(&shown, |_| {
                    format!("{}\n{}", output::text(format!("This would {effects}.")), summary(&status))
                });
            }
            losses(&plan).map_or(Ok(()), |losses| confirmation.ask(losses))?;
            cluster.drain(&broker, grace).await?;
        }
        let status = if wait {
            until_drained(&broker, grace, options).await?
        } else {
            cluster.drain_status(&broker, grace).await?
        };
        options.print(&status, summary)
    };
    options.on_cluster(Purpose::Change, drain).await
}

/// It outlasts a restart or a failover.
async fn until_drained(broker: &str, grace: Duration, options: &Options) -> anyhow::Result<DrainStatus> {
    let (admin, mut told) = (options.admin()?, None::<(String, Instant)>);
    loop {
        let began = Instant::now();
        let awaited = match async { admin.cluster().await?.drain_status(broker, grace).await }.await {
            Ok(status) if status.is_drained => return Ok(status),
            Ok(status) => {
                ensure!(status.is_draining, "{broker} is no longer being drained; somebody has undone that");
                awaited(&status)
            }
            Err(AdminError::NoMaster { reason, .. }) => format!("its master ({reason})"),
            Err(AdminError::NotFound { .. }) => "it to register".to_owned(),
            Err(AdminError::Call(error)) if is_passing(&error) => format!("an answer ({error})"),
            Err(error) => return Err(error.into()),
        };
        if told.as_ref().is_none_or(|(last, at)| *last != awaited && at.elapsed() >= REPORT_INTERVAL) {
            output::tell(format_args!("{broker}: waiting for {awaited}"));
            told = Some((awaited, Instant::now()));
        }
        // Counting may take a large broker a while.
        tokio::time::sleep(POLL_INTERVAL.max(4 * began.elapsed()).min(REPORT_INTERVAL)).await;
    }
}

fn is_passing(error: &Error) -> bool {
    matches!(error, Error::Network { .. } | Error::NoNameServer { .. }) || error.may_be_stored()
}

/// It completes "This would".
fn losses(plan: &DrainPlan) -> Option<String> {
    let some = |number: usize, kind: &str, names: &[String]| {
        let more = if number > MAX_NAMES_SHOWN { ", ..." } else { "" };
        (number > 0)
            .then(|| format!("{} ({}{more})", count(number, kind), output::list(names.iter().take(MAX_NAMES_SHOWN))))
    };
    let stranded = some(plan.stranded_topic_count, "topic", &plan.stranded_topics)
        .map(|topics| format!("leave no broker to take messages for {topics}"));
    let ordered = some(plan.ordered_topic_count, "ordered topic", &plan.ordered_topics)
        .map(|topics| format!("move the keys of {topics}"));
    stranded.into_iter().chain(ordered).reduce(|first, second| format!("{first}, and {second}"))
}

fn summary(status: &DrainStatus) -> String {
    let state = match status {
        DrainStatus { is_drained: true, .. } => "is drained, and can be stopped".to_owned(),
        DrainStatus { is_draining: true, .. } => format!("is being drained, and waits for {}", awaited(status)),
        _ => format!("is not being drained, and holds {}", work(status).unwrap_or_else(|| "no unfinished work".into())),
    };
    let unread = status
        .unread_topics
        .iter()
        .map(|it| format!("No group reads the {} of {} there.", count(it.messages, "message"), it.topic));
    let lines = [format!("{} {state}.", status.broker)].into_iter().chain(unread);
    lines.map(output::text).collect::<Vec<_>>().join("\n")
}

fn awaited(status: &DrainStatus) -> String {
    let producers =
        (status.grace_seconds > 0).then(|| format!("producers to learn the new routes ({} s)", status.grace_seconds));
    let all = producers.into_iter().chain(work(status)).reduce(|first, second| format!("{first}, {second}"));
    all.unwrap_or_else(|| "its last writes to settle".to_owned())
}

fn work(status: &DrainStatus) -> Option<String> {
    let largest =
        status.backlogs.iter().take(MAX_NAMES_SHOWN).map(|it| format!("{} in {}: {}", it.group, it.topic, it.messages));
    let parts = [
        (status.lag, format!("{} ({})", count(status.lag, "unconsumed message"), output::list(largest))),
        (status.delays, count(status.delays, "delayed or retried message")),
        (status.timers, count(status.timers, "timer")),
        (status.transactions, count(status.transactions, "open transaction")),
    ];
    let present = parts.into_iter().filter(|(number, _)| *number > 0).map(|(_, words)| words);
    Some(output::list(present)).filter(|list| !list.is_empty())
}
