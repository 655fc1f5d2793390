//! Each codec against a simple model. The seed is fixed, so every run tries the same cases.

mod fastjson;
mod frames;
mod handles;
mod inputs;
mod messages;
