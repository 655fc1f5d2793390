//! Any bytes are records or errors, and a record's message can be stored again.
#![no_main]

use sprocket_protocol::record::{LONGEST_PROPERTIES, Record, Seal};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for record in Record::each(bytes).flatten() {
        let (message, position) = (record.message, record.placement.log_offset);
        let _ = (record.verify(position, Seal::Sealed), record.verify(position, Seal::Unsealed), record.end());
        let _ = (message.properties.lookup_keys().count(), message.properties.without(&[]), record.id().to_string());
        if message.properties_size(Seal::Sealed) <= LONGEST_PROPERTIES {
            let mut stored = Vec::new();
            message.encode(record.placement, Seal::Sealed, &mut stored);
            let copy = Record::parse(&stored).unwrap();
            assert_eq!((copy.verify(position, Seal::Sealed), copy.message.body), (Ok(()), message.body));
        }
    }
});
