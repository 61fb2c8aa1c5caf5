//! Random bytes from the kernel.

pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::getrandom(&mut bytes).expect("the kernel gives random bytes");
    bytes
}

/// 128 random bits as hexadecimal text.
pub fn random_token() -> String {
    hex::encode(bytes::<16>())
}
