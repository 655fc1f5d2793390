//! The gRPC front end, on brokers in this process. Apache's own clients judge it in `interop/`.

mod access;
mod bounds;
mod client;
mod cluster;
mod consuming;
mod forwarding;
mod producing;
