//! Any stream splits into frames or fails, and a frame that is passed on reads back the same.
#![no_main]

use sprocket_protocol::frame::{Envelope, Header, take_frame};

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let (mut stream, mut header, mut copy) = (stream, Header::default(), Header::default());
    while let Ok(Some(body)) = take_frame(&mut stream, &mut header) {
        let mut passed_on = Vec::new();
        Envelope::request(1, header.opaque).write(&(&header, body), &mut passed_on);
        assert_eq!(take_frame(&mut passed_on.as_slice(), &mut copy), Ok(Some(body)));
        assert!(header.fields().eq(copy.fields()));
    }
});
