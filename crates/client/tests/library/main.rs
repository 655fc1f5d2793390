//! The client against real servers.
//!
//! The tests in `anywhere` and `with_java` start Sprocket in this process, unless `SPROCKET_TEST_NAMESRV` names a
//! running cluster with the broker settings in `servers`. The others always start servers of their own.

mod anywhere;
mod fixture;
mod leases;
mod outages;
mod popping;
mod secured;
mod servers;
#[cfg(feature = "java-tests")]
mod with_java;
