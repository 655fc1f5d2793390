//! The options that all commands share which are clients of a cluster.

use std::fmt::Display;

use serde::Serialize;
use sprocket_client::admin::{Admin, Cluster};

use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub(super) struct Options {
    /// The name servers, separated by ; or ,
    #[arg(short, long, global = true, value_name = "HOST:PORT")]
    #[arg(env = "NAMESRV_ADDR", default_value = "127.0.0.1:9876")]
    pub(super) namesrv: String,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub(super) json: bool,
}

impl Options {
    pub(super) async fn cluster(&self) -> anyhow::Result<Cluster> {
        Ok(Admin::new(&self.namesrv)?.cluster().await?)
    }

    /// Prints a command's result, as JSON or else as `for_people` lays it out.
    pub(super) fn print<T: Serialize, D: Display>(
        &self,
        result: &T,
        for_people: impl FnOnce(&T) -> D,
    ) -> anyhow::Result<()> {
        if self.json { output::print(output::json_line(result)) } else { output::print(for_people(result)) }
    }
}
