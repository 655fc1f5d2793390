//! Pulls: the request in the broker's terms, and its result in Apache's.

use sprocket_access::Caller;
use sprocket_broker::{OffsetMove, PullFilter, PullRequest, PullResponder, PullResult, PullStatus, clock};
use sprocket_protocol::requests::{PullMessages, Pulled, pull_flags};
use sprocket_protocol::{QueueOffset, Status};
use sprocket_remoting::Call;

use crate::channel::connection;
use crate::front_end::FrontEnd;
use crate::reply_limits::LimitedReply;
use crate::status::{Handled, refusal};
use crate::{sendfile, unsupported};

pub(crate) fn pull(FrontEnd { broker, thread, .. }: &FrontEnd, call: &Call<'_>, caller: Caller) -> Handled {
    let request: PullMessages<'_> = call.read()?;
    unsupported::check_not_lite(request.lite_topic)?;
    let (has, offset) =
        (|flag| request.system_flags & flag != 0, |offset: i64| offset.try_into().ok().map(QueueOffset));
    let pull = PullRequest {
        group: request.group,
        topic: request.topic,
        queue: request.queue,
        offset: offset(request.offset),
        max_messages: request.max_messages.try_into().unwrap_or(0),
        filter: match has(pull_flags::SUBSCRIPTION) {
            true => PullFilter::Expression { kind: request.expression_type, expression: request.expression },
            false => PullFilter::Subscribed { version: request.subscription_version },
        },
        commit: offset(request.commit_offset).filter(|_| has(pull_flags::COMMIT)),
        wait: has(pull_flags::HOLD).then(|| clock::duration(request.hold_millis)),
    };
    let reply = LimitedReply::new(call, &broker.store, ());
    broker.pulls.pull(*thread, &pull, connection(call.peer), caller, reply);
    Ok(())
}

impl PullResponder for LimitedReply<()> {
    fn answer(self, result: sprocket_broker::Result<PullResult>) {
        match result {
            Ok(PullResult { status, records, next_offset, min_offset, max_offset, suggested_broker }) => {
                let (status, remark) = status_and_remark(status);
                let reply = Pulled { next_offset, min_offset, max_offset, suggested_broker, records: &[] };
                let zero_copy = |record: &[u8]| sendfile::zero_copy(&self.store, record);
                self.responder.answer_zero_copy(status, remark, &reply, records, zero_copy);
            }
            Err(error) => self.responder.refuse(&refusal(error)),
        }
    }
}

/// The remark is Apache's name for the case, where it has one.
fn status_and_remark(status: PullStatus) -> (Status, &'static str) {
    match status {
        PullStatus::Found => (Status::SUCCESS, "FOUND"),
        PullStatus::NoNewMessage => (Status::PULL_NOT_FOUND, "OFFSET_OVERFLOW_ONE"),
        PullStatus::EmptyQueue => (Status::PULL_NOT_FOUND, "NO_MESSAGE_IN_QUEUE"),
        PullStatus::NotCopiedYet => (Status::PULL_NOT_FOUND, "this slave has not copied that far yet"),
        PullStatus::NoMatchedMessage => (Status::PULL_RETRY_IMMEDIATELY, "NO_MATCHED_MESSAGE"),
        PullStatus::OnlyOnMaster => {
            (Status::PULL_RETRY_IMMEDIATELY, "this slave's copy starts later; pull from the master")
        }
        PullStatus::Repeat(reason) => (Status::PULL_RETRY_IMMEDIATELY, reason),
        PullStatus::OffsetMoved(OffsetMove::EmptyQueue) => (Status::PULL_OFFSET_MOVED, "NO_MESSAGE_IN_QUEUE"),
        PullStatus::OffsetMoved(OffsetMove::BeforeStart) => (Status::PULL_OFFSET_MOVED, "OFFSET_TOO_SMALL"),
        PullStatus::OffsetMoved(OffsetMove::BeyondEnd) => (Status::PULL_OFFSET_MOVED, "OFFSET_OVERFLOW_BADLY"),
        PullStatus::OffsetMoved(OffsetMove::Reset) => (Status::PULL_OFFSET_MOVED, "OFFSET_RESET"),
    }
}
