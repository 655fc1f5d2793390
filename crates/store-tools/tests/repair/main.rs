//! Damaging stores, and what verifying and repairing them must then do.

mod apache;
mod disk;
mod files;
mod fixture;
mod holes;
mod random;
mod state;
