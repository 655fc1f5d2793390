//! Requests to the controller, which are Sprocket's own. They go to the ports in `controllerDLegerPeers`, and have
//! only a body. A member that does not lead answers [`Status::NOT_LEADER`](crate::Status::NOT_LEADER).

use crate::bodies::{Assignment, ControllerStatus, Report, Retirement, Transfer};
use crate::content::requests;

requests! {
    90100 => ReportReplica { ..report: Report } -> Assignment;

    90101 => GetControllerStatus {} -> ControllerStatus;

    90102 => TransferMaster { ..transfer: Transfer } -> ();

    90103 => ForgetReplica { ..retirement: Retirement } -> ();

    /// The body is the member's name.
    90104 => RemoveMember { ..name: Vec<u8> } -> ();

    /// From one member to another. What the bodies hold is the controller's own affair.
    90110 => ConsultMember { ..message: Vec<u8> } -> Vec<u8>;
}
