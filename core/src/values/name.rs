//! The names that users give to sources, handlers and statements.

pub fn check_name(name: &str) -> Result<(), &'static str> {
    let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_name = (1..=64).contains(&name.len()) && name.bytes().all(is_name_byte);
    is_name.then_some(()).ok_or("a name is 1 to 64 ASCII letters, digits, `-` or `_`")
}
