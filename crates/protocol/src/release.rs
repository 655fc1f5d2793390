//! The RocketMQ releases that version numbers on the wire stand for.

/// From here on, each digit runs from 0 to 9.
const RELEASE_4_0_0: i32 = 213;

/// The number of a release such as `5.2.2`, from 4.0.0 to 5.9.9.
pub fn release_number(name: &str) -> Option<i32> {
    let &[major @ b'4'..=b'5', b'.', minor @ b'0'..=b'9', b'.', patch @ b'0'..=b'9'] = name.as_bytes() else {
        return None;
    };
    let digits = [major, minor, patch].into_iter().fold(0, |number, digit| 10 * number + i32::from(digit - b'0'));
    Some(RELEASE_4_0_0 + 2 * (digits - 400))
}

/// Such as `5.5.1`, from 4.0.0 to 5.9.9. A release's number is odd, and the one before it is its snapshot's.
pub fn release_name(version: i32) -> Option<String> {
    (RELEASE_4_0_0..=611).contains(&version).then(|| {
        let digits = 400 + (version - RELEASE_4_0_0 + 1) / 2;
        format!("{}.{}.{}", digits / 100, digits / 10 % 10, digits % 10)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_release_has_a_number() {
        assert_eq!(["4.0.0", "4.9.8", "5.0.0"].map(release_number), [213, 409, 413].map(Some));
        assert_eq!(["", "1.0.8", "5.0.10", "5.2.2-SNAPSHOT"].map(release_number), [None; 4]);
    }
}
