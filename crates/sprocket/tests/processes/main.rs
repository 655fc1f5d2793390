//! The real binary, started, stopped and killed.

mod access;
mod cli;
#[cfg(feature = "root-tests")]
mod clock_steps;
mod commands;
#[cfg(target_os = "linux")]
mod controller_member;
mod crowds;
mod documented;
mod grpc;
#[allow(dead_code, reason = "the front end's own tests use the rest")]
#[path = "../../../broker-grpc/tests/grpc/client.rs"]
mod grpc_client;
#[cfg(feature = "root-tests")]
mod host_names;
#[cfg(feature = "root-tests")]
mod isolation;
mod kills;
mod ledger;
mod listeners;
mod local_cluster;
mod ready;
#[cfg(feature = "root-tests")]
mod real_disks;
mod releases;
#[path = "../../../broker-remoting/tests/broker/reserved_port.rs"]
mod reserved_port;
mod running;
mod settings;
mod stopping;
mod supervision;
mod version;
