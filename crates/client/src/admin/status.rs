//! A broker's own figures.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Serialize;
use sprocket_protocol::requests::{GetRuntimeInfo, ResumeMaster};

use super::cluster::Node;
use super::{Broker, Cluster, Result};
use crate::Error;

/// A figure that only Sprocket gives.
const SPROCKET_VERSION: &str = "sprocketVersion";

/// A figure is `None` if the broker does not give it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Such as `Sprocket 0.1.0` or `Apache 5.3.3`.
    pub version: String,
    /// Messages stored, on average over the last ten seconds.
    pub in_per_second: Option<f64>,
    /// Messages handed to consumers, likewise.
    pub out_per_second: Option<f64>,
    /// The offset in bytes at which the commit log ends.
    pub log_end: Option<u64>,
    /// How full the commit log's volume is, from 0 to 1.
    pub disk_used: Option<f64>,
    /// Everything that the broker reports, under its own names.
    pub figures: BTreeMap<String, String>,
}

impl Status {
    pub fn is_sprocket(&self) -> bool {
        self.figures.contains_key(SPROCKET_VERSION)
    }

    fn new(figures: BTreeMap<String, String>) -> Self {
        let version = match figures.get(SPROCKET_VERSION) {
            Some(version) => format!("Sprocket {version}"),
            None => format!("Apache {}", first(&figures, "brokerVersion").map_or_else(String::new, release_name)),
        };
        Self {
            version,
            in_per_second: first(&figures, "putTps"),
            // Apache 4 and 5 spell this differently.
            out_per_second: first(&figures, "getTransferredTps").or_else(|| first(&figures, "getTransferedTps")),
            log_end: first(&figures, "commitLogMaxOffset"),
            // Apache gives -1 until its log has a file.
            disk_used: first(&figures, "commitLogDiskRatio").filter(|used| *used >= 0.0),
            figures,
        }
    }
}

/// The first word of a figure. Rates have three: for 10 s, a minute and ten minutes.
fn first<T: FromStr>(figures: &BTreeMap<String, String>, name: &str) -> Option<T> {
    figures.get(name)?.split_whitespace().next()?.parse().ok()
}

/// The RocketMQ release that a version number on the wire stands for, or else that number.
pub(super) fn release_name(version: i32) -> String {
    // From 4.0.0 on, each digit runs from 0 to 9, and each release has a snapshot just before it.
    const RELEASE_4_0_0: i32 = 213;
    match version {
        RELEASE_4_0_0..=611 => {
            let digits = 400 + (version - RELEASE_4_0_0 + 1) / 2;
            format!("{}.{}.{}", digits / 100, digits / 10 % 10, digits % 10)
        }
        _ => version.to_string(),
    }
}

impl Cluster {
    /// Has a master that waits for a slave after a power cut go on without.
    pub async fn resume(&self, master: &Broker) -> Result<()> {
        Ok(self.node(master)?.server.call(&ResumeMaster {}).await?)
    }

    pub async fn status(&self, broker: &Broker) -> Result<Status> {
        Ok(status_of(self.node(broker)?).await?)
    }
}

pub(super) async fn status_of(node: &Node) -> Result<Status, Error> {
    Ok(Status::new(node.server.call(&GetRuntimeInfo {}).await?.table))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_numbers_name_their_releases() {
        assert_eq!(
            [213, 409, 413, 478, 479, 62].map(release_name),
            ["4.0.0", "4.9.8", "5.0.0", "5.3.3", "5.3.3", "62"]
        );
    }

    #[test]
    fn a_figure_that_is_absent_or_senseless_is_none() {
        let figures = [("brokerVersion", "407"), ("getTransferedTps", "2.5 1.0 0.1"), ("commitLogDiskRatio", "-1.0")];
        let status = Status::new(figures.map(|(name, value)| (name.to_owned(), value.to_owned())).into());
        assert_eq!(status.version, "Apache 4.9.7");
        assert_eq!((status.out_per_second, status.in_per_second, status.disk_used), (Some(2.5), None, None));
    }
}
