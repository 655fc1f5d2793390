//! The store's promises, one by one, on the real disk.

mod fixture;
mod layout;
mod messages;
mod pending;
mod recovery;
mod retention;
mod threads;
