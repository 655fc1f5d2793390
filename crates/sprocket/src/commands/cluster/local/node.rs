//! One process of a local cluster.

use std::fs::{self, File};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;

use super::POLL_INTERVAL;
use super::plan::NodeSpec;
use crate::output;

const MAX_STOP: Duration = Duration::from_secs(30);

/// It stays in this process's group, so that it does not outlive a terminal that is closed.
pub(super) struct Node<'p> {
    pub(super) spec: &'p NodeSpec,
    child: Child,
}

impl<'p> Node<'p> {
    /// Lines that were added to its settings file are kept, and so are other settings in the environment.
    pub(super) fn launch(spec: &'p NodeSpec) -> anyhow::Result<Self> {
        let spawn = || {
            fs::create_dir_all(&spec.directory)?;
            sprocket_settings::save_changes(&spec.settings_file(), &spec.settings)?;
            let log = File::create(spec.log_file())?;
            let mut command = Command::new(std::env::current_exe()?);
            command.args([spec.subcommand(), "-c"]).arg(spec.settings_file());
            for (variable, _) in std::env::vars_os().filter(|(name, _)| spec.sets(&name.to_string_lossy())) {
                command.env_remove(variable);
            }
            command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()
        };
        let child = spawn().with_context(|| format!("cannot start {} in {}", spec.name, spec.directory.display()))?;
        Ok(Self { spec, child })
    }

    pub(super) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(super) fn has_announced_itself(&self) -> bool {
        self.log().lines().any(|line| line.starts_with("sprocket is ready"))
    }

    pub(super) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub(super) fn expect_running(&mut self) -> anyhow::Result<()> {
        let Some(status) = self.exit_status() else { return Ok(()) };
        let log = self.log();
        let last_line = log.lines().last().unwrap_or_default().trim_start_matches("sprocket: ");
        bail!("{} did not start ({status}): {last_line}", self.spec.name)
    }

    pub(super) async fn stop(mut self) {
        if self.exit_status().is_none() {
            // It may have been frozen, to see what the others would do.
            for signal in [Signal::TERM, Signal::CONT] {
                let _ = kill_process(Pid::from_child(&self.child), signal);
            }
        }
        let deadline = Instant::now() + MAX_STOP;
        while self.exit_status().is_none() {
            if Instant::now() > deadline {
                output::tell(format_args!("{} is still running after {MAX_STOP:?}; killing it", self.spec.name));
                let _ = self.child.kill().and_then(|()| self.child.wait());
                return;
            }
            sleep(POLL_INTERVAL / 10).await;
        }
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.spec.log_file()).unwrap_or_default()).into_owned()
    }
}
