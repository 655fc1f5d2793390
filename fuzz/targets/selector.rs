//! Any text is a selector or an error, and a selector can be put to any properties.
#![no_main]

use sprocket_selector::Selector;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (selector, value) = text.split_once('\0').unwrap_or((text, "1"));
    match Selector::parse(selector) {
        Ok(selector) => _ = selector.matches(|name| (name.len() % 3 != 0).then_some(value)),
        Err(error) => _ = error.to_string(),
    }
});
