//! The RocketMQ releases that version numbers on the wire stand for.

/// Such as `5.5.1`, from 4.0.0 to 5.9.9. A release's number is odd, and the one before it is its snapshot's.
pub fn release_name(version: i32) -> Option<String> {
    // From here on, each digit runs from 0 to 9.
    const RELEASE_4_0_0: i32 = 213;
    (RELEASE_4_0_0..=611).contains(&version).then(|| {
        let digits = 400 + (version - RELEASE_4_0_0 + 1) / 2;
        format!("{}.{}.{}", digits / 100, digits / 10 % 10, digits % 10)
    })
}
