//! What the commands that run a server have in common.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use clap::CommandFactory;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sprocket_settings::{Settings, TlsSettings};

use crate::commands::SECRET_KEY_VARIABLE;

/// Applies the file, if there is one, and then the environment over `settings`, and logs their warnings.
pub(crate) fn load_settings<S: Settings>(mut settings: S, file: Option<&Path>) -> anyhow::Result<S> {
    if let Some(file) = file {
        settings.load(file)?.iter().for_each(|warning| tracing::warn!("{warning}"));
    }
    let options = crate::Arguments::command();
    let is_a_setting = |name: &OsStr| name != SECRET_KEY_VARIABLE && !is_for_an_option(&options, name);
    let variables: Vec<_> = std::env::vars_os().filter(|(name, _)| is_a_setting(name)).collect();
    settings.load_environment(&variables)?.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(settings)
}

pub(crate) fn complete_tls(settings: &mut TlsSettings) -> anyhow::Result<()> {
    settings.complete()?.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(())
}

fn is_for_an_option(command: &clap::Command, variable: &OsStr) -> bool {
    command.get_arguments().any(|option| option.get_env() == Some(variable))
        || command.get_subcommands().any(|command| is_for_an_option(command, variable))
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
    if let Some(socket) = std::env::var_os("NOTIFY_SOCKET")
        && let Err(cause) = UnixDatagram::unbound().and_then(|own| own.send_to(b"READY=1", socket))
    {
        tracing::warn!("cannot tell systemd that the server is ready: {cause}; use Type=exec in the unit");
    }
}
