//! Requests to the controller, which are Sprocket's own. They go to the ports in `controllerDLegerPeers`, and have
//! only a body. A member that does not lead answers [`Status::NOT_LEADER`](crate::Status::NOT_LEADER).

use crate::bodies::{Assignment, ControllerStatus, Report, Retirement, Transfer};
use crate::content::requests;

requests! {
    CONTROLLER_REPORT_REPLICA = 90100 => ReportReplica { ..report: Report } -> Assignment, needs Node;

    CONTROLLER_GET_STATUS = 90101 => GetControllerStatus {} -> ControllerStatus, needs Peer;

    CONTROLLER_TRANSFER_MASTER = 90102 => TransferMaster { ..transfer: Transfer } -> (), needs Peer;

    CONTROLLER_FORGET_REPLICA = 90103 => ForgetReplica { ..retirement: Retirement } -> (), needs Peer;

    /// The body is the member's name.
    CONTROLLER_REMOVE_MEMBER = 90104 => RemoveMember { ..name: Vec<u8> } -> (), needs Peer;

    /// From one member to another. What the bodies hold is the controller's own affair.
    CONTROLLER_RAFT_MESSAGE = 90110 => ConsultMember { ..message: Vec<u8> } -> Vec<u8>, needs Node;
}
