//! Access control: the check on every request, and the requests that change accounts.

use sprocket_access::{Accounts, Caller, Gate};
use sprocket_broker::Identity;
use sprocket_protocol::requests::AccountsVersion;
use sprocket_protocol::{Refusal, Status, fastjson};
use sprocket_remoting::Call;

use crate::unsupported;

#[inline]
pub(crate) fn admit(gate: &Gate, call: &Call<'_>) -> Result<Caller, Refusal> {
    if gate.accounts.is_none() {
        return Ok(Caller::UNLIMITED);
    }
    gate.admit(call.header, call.body, call.peer.origin()).map_err(|refusal| match refusal.status {
        Status::REQUEST_CODE_NOT_SUPPORTED => unsupported::request(call),
        _ => refusal,
    })
}

/// With access control off, anybody could plant an account for the day that it is turned on.
pub(crate) fn accounts(gate: &Gate) -> Result<&Accounts, Refusal> {
    gate.accounts.as_deref().ok_or_else(|| Status::SYSTEM_ERROR.because("access control is off; set aclEnable=true"))
}

pub(crate) fn version(accounts: &Accounts, identity: &Identity, broker_address: String) -> AccountsVersion {
    let (main, each) = accounts.versions();
    AccountsVersion {
        version: String::from_utf8_lossy(&fastjson::to_vec(&main)).into(),
        versions: String::from_utf8_lossy(&fastjson::to_vec(&each)).into(),
        broker_name: identity.name.to_string(),
        broker_address,
        cluster: identity.cluster.to_string(),
    }
}
