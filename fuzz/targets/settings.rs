//! Any file loads or fails, and settings that loaded can be shown and loaded again.
#![no_main]

use sprocket_settings::{BrokerSettings, NamesrvSettings, Settings};

fn load<S: Settings + PartialEq + std::fmt::Debug>(bytes: &[u8]) {
    let mut settings = S::default();
    let _ = settings.updated(bytes);
    if settings.load_text(&String::from_utf8_lossy(bytes)).is_ok() {
        let mut again = S::default();
        again.load_text(&settings.to_properties()).unwrap();
        assert_eq!(again, settings);
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    load::<BrokerSettings>(bytes);
    load::<NamesrvSettings>(bytes);
});
