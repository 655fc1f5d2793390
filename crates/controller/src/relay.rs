//! Passing operators' requests on to the leader, for those who can reach a name server but not the controller.

use std::sync::Arc;

use sprocket_protocol::requests::{ForgetReplica, GetControllerStatus, RemoveMember, TransferMaster};
use sprocket_protocol::{Refusal, Status};
use sprocket_remoting::Call;
use tokio::sync::Semaphore;

use crate::client::OPERATOR_TIMEOUT;
use crate::{Client, Error};

const MAX_IN_FLIGHT: usize = 64;

pub struct Relay {
    client: Arc<Client>,
    permits: Arc<Semaphore>,
}

impl Relay {
    pub const CODES: [i32; 4] =
        [GetControllerStatus::CODE, TransferMaster::CODE, ForgetReplica::CODE, RemoveMember::CODE];

    pub fn new(client: Client) -> Self {
        Self { client: Arc::new(client), permits: Arc::new(Semaphore::new(MAX_IN_FLIGHT)) }
    }

    /// The request goes on as a node's, so the caller must have checked who sent it.
    pub fn pass_on(&self, call: &Call<'_>) -> Result<(), Refusal> {
        let busy = |_| Status::SYSTEM_BUSY.because("too many requests are waiting for the controller; try again");
        let permit = self.permits.clone().try_acquire_owned().map_err(busy)?;
        let (client, request) = (self.client.clone(), call.defer());
        tokio::spawn(async move {
            let call = request.call();
            let reply = client.exchange(call.header.code, call.body, OPERATOR_TIMEOUT).await;
            call.responder().answer(reply.map_err(|error| match error {
                Error::Refused(refusal) => refusal,
                // With no leader named, the sender tries its next name server.
                Error::Unavailable(_) => Status::NOT_LEADER.because(""),
            }));
            drop(permit);
        });
        Ok(())
    }
}
