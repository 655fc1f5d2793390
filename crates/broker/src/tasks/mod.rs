//! What the broker does unasked. `background` lists it all.

pub(crate) mod background;
#[cfg(all(test, feature = "shuttle"))]
mod interleavings;
pub(crate) mod retention;
pub(crate) mod scrub;
pub(crate) mod workers;
