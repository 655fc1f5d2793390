//! The front end as the broker's server sees it.

use std::sync::Arc;

use sprocket_broker_remoting::StartHttp2;
use sprocket_remoting::{Http2Connection, Http2Service, Task};

use crate::cluster::routes::UnknownTopics;
use crate::front_end::FrontEnd;
use crate::http2::driver;

/// For [`Options::http2`](sprocket_broker_remoting::Options::http2).
pub fn front_end(unknown_topics: UnknownTopics) -> StartHttp2 {
    Box::new(move |host| Arc::new(FrontEnd::start(host, unknown_topics)))
}

impl Http2Service for FrontEnd {
    fn serve(self: Arc<Self>, connection: Http2Connection) -> Task<'static> {
        Box::pin(driver::run(self, connection))
    }

    fn stop(&self) -> Task<'_> {
        Box::pin(FrontEnd::stop(self))
    }
}
