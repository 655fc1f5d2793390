//! A broker and a name server in this process, spoken to over loopback.

mod access;
mod as_apache;
mod client;
mod disk_trouble;
mod figures;
mod five_five;
mod groups;
mod held_messages;
mod listings;
mod lost_tail;
mod node;
mod pops;
mod pulls;
mod registration;
mod replicas;
mod reserved_port;
mod scrub;
mod sends;
mod threads;
mod topics;
