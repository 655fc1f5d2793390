//! What the commands that run a server have in common.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sprocket_settings::Settings;

/// Applies the file, if there is one, over `settings`, and logs its warnings.
pub(crate) fn load_settings<S: Settings>(mut settings: S, file: Option<&Path>) -> anyhow::Result<S> {
    if let Some(file) = file {
        settings.load(file)?.iter().for_each(|warning| tracing::warn!("{warning}"));
    }
    Ok(settings)
}

/// Each connection takes a descriptor, and the usual soft limit is 1,024.
pub(crate) fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current != maximum
        && let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
    {
        tracing::warn!("cannot raise the limit on open files: {cause}; set it with `ulimit -n`");
    }
}

/// Prints the one line that scripts wait for, with each server's role and address.
pub(crate) fn announce_ready(servers: &[(&str, &dyn Display)]) {
    let servers: Vec<_> = servers.iter().map(|(role, address)| format!("{role} {address}")).collect();
    // That nobody reads it is no reason to stop serving.
    let _ = writeln!(io::stdout(), "sprocket is ready: {}", servers.join(", "));
}
