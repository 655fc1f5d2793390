//! What the commands that run a server have in common.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};

use anyhow::bail;
use clap::CommandFactory;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sprocket_protocol::Name;
use sprocket_settings::{FindingKind, Review, Settings, Sources, TlsSettings};

use crate::{CLUSTER_SECRET_VARIABLE, SECRET_KEY_VARIABLE};

/// Applies the file, if there is one, and then the environment over `settings`.
pub(crate) fn review_settings<S: Settings>(settings: S, file: Option<&Path>) -> Review<S> {
    let options = crate::Arguments::command();
    let is_a_setting = |name: &OsStr| {
        name == CLUSTER_SECRET_VARIABLE || name != SECRET_KEY_VARIABLE && !is_for_an_option(&options, name)
    };
    let variables: Vec<_> = std::env::vars_os().filter(|(name, _)| is_a_setting(name)).collect();
    settings.review(file, &variables)
}

/// Logs what was found, and fails if any of it stops start-up.
pub(crate) fn accept<S>(Review { settings, findings, sources }: Review<S>) -> anyhow::Result<(S, Sources)> {
    let (stops, rest): (Vec<_>, Vec<_>) = findings.iter().partition(|finding| finding.kind.stops_start_up());
    for finding in rest.into_iter().filter(|finding| finding.kind != FindingKind::OtherDefault) {
        tracing::warn!("{finding}");
    }
    match &stops[..] {
        [] => Ok((settings, sources)),
        [only] => bail!("{only}"),
        several => {
            several.iter().for_each(|finding| tracing::error!("{finding}"));
            bail!("the settings have {} problems, which are named above", several.len())
        }
    }
}

/// For a command that starts no server, and so cannot make a store in the wrong place.
pub(crate) fn read_settings<S: Settings>(settings: S, file: Option<&Path>) -> anyhow::Result<(S, Sources)> {
    let mut review = review_settings(settings, file);
    review.findings.retain(|finding| finding.kind != FindingKind::OtherDirectory);
    accept(review)
}

/// Whoever only prints the settings may have no right to read the store, and is then told what the output lacks.
pub(crate) fn apply_kept(
    sources: &mut Sources,
    path: PathBuf,
    settings: &mut impl Settings,
    only_prints: bool,
) -> anyhow::Result<()> {
    match sources.apply_kept(path, settings) {
        Err(error) if only_prints => tracing::warn!("{error}"),
        applied => applied?,
    }
    Ok(())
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

/// A server's named listeners, and whose they are, such as "broker's".
type Listeners<'a> = (&'a str, &'a [(Name, std::net::SocketAddr)]);

/// Prints the one line that scripts wait for, with each server's role and address, and then its named listeners.
pub(crate) fn announce_ready(servers: &[(&str, &dyn Display)], listeners: &[Listeners<'_>]) {
    let mut servers: Vec<_> = servers.iter().map(|(role, address)| format!("{role} {address}")).collect();
    for (whose, listeners) in listeners {
        servers.extend(listeners.iter().map(|(name, address)| format!("{whose} listener {name} {address}")));
    }
    // That nobody reads it is no reason to stop serving.
    let _ = writeln!(io::stdout(), "sprocket is ready: {}", servers.join(", "));
    if let Some(socket) = std::env::var_os("NOTIFY_SOCKET")
        && let Err(cause) = notify(&socket, "READY=1")
    {
        tracing::warn!("cannot tell systemd that the server is ready: {cause}; use Type=exec in the unit");
    }
}

/// As `sd_notify` does, for which a name that starts with `@` is in the abstract namespace.
fn notify(socket: &OsStr, state: &str) -> io::Result<usize> {
    let address = match socket.as_encoded_bytes() {
        #[cfg(target_os = "linux")]
        [b'@', name @ ..] => <SocketAddr as std::os::linux::net::SocketAddrExt>::from_abstract_name(name)?,
        _ => SocketAddr::from_pathname(socket)?,
    };
    UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address)
}
