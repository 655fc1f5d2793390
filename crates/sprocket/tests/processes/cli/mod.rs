//! The commands that are clients of a cluster.

mod bench;
mod check;
mod config;
mod controller;
mod credentials;
mod doctor;
mod groups;
mod lines;
mod messages;
mod outages;
pub(crate) mod site;
mod stand_ins;
mod terminal;
mod topics;
mod traffic;
