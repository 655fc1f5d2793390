//! Any body is items or an error, and items read back as they were written.
#![no_main]

use sprocket_protocol::batch;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let (items, mut written): (Vec<_>, _) = (batch::items(body).flatten().collect(), Vec::new());
    items.iter().for_each(|item| item.encode(&mut written));
    assert_eq!(batch::items(&written).collect::<Result<Vec<_>, _>>(), Ok(items));
});
