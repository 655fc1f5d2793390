//! What the seeded tests share. The simulation of a whole cluster is this crate's own test, in `tests/cluster`.

pub mod disk;
pub mod random;
