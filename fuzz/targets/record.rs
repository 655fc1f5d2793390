//! Any bytes are records or errors, and a record's message can be stored again.
#![no_main]

use sprocket_protocol::record::{MAX_PROPERTIES_SIZE, Record, RecordCrc};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for record in Record::each(bytes).flatten() {
        let (message, position) = (record.message, record.placement.log_offset);
        let _ = (record.verify(position, RecordCrc::Present), record.verify(position, RecordCrc::Absent), record.end());
        let _ = (message.properties.lookup_keys().count(), message.properties.without(&[]), record.id().to_string());
        if message.properties_size(RecordCrc::Present) <= MAX_PROPERTIES_SIZE {
            let mut stored = Vec::new();
            message.encode(record.placement, RecordCrc::Present, &mut stored);
            let copy = Record::parse(&stored).unwrap();
            assert_eq!((copy.verify(position, RecordCrc::Present), copy.message.body), (Ok(()), message.body));
        }
    }
});
