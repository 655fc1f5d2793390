//! What the broker does unasked. `background` lists it all.

pub(crate) mod background;
pub(crate) mod retention;
pub(crate) mod scrub;
pub(crate) mod workers;
