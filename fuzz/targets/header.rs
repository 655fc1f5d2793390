//! Any header, in either encoding, gives typed requests or errors.
#![no_main]

use sprocket_protocol::frame::{Header, take_frame};
use sprocket_protocol::requests::{EndTransaction, PullMessages, PutTopic, SendMessage, SendReceipt};
use sprocket_protocol::{Content, MessageId, RecallHandle};

libfuzzer_sys::fuzz_target!(|encoded: &[u8]| {
    for encoding in [0, 1] {
        let length = encoded.len() as u32;
        let frame = [&(4 + length).to_be_bytes(), &(encoding << 24 | length).to_be_bytes(), encoded].concat();
        let mut header = Header::default();
        if take_frame(&mut frame.as_slice(), &mut header).is_ok() {
            let _ =
                (SendMessage::read(&header, &[]), SendReceipt::read(&header, &[]), PullMessages::read(&header, &[]));
            let _ = (EndTransaction::read(&header, &[]), PutTopic::read(&header, &[]));
            let _ = header.status().because(header.remark());
            header.fields().for_each(|(_, value)| _ = (value.parse::<MessageId>(), RecallHandle::decode(value)));
        }
    }
});
