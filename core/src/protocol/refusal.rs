//! Why a request is turned away.

use crate::envelope::named_enum;

named_enum! {
    /// In rising order of how far the request got, so the greatest of several is the most telling.
    #[derive(PartialOrd, Ord)]
    Refusal {
        Method = "method_not_allowed",
        MissingSignature = "missing_signature",
        MissingHeader = "missing_header",
        MalformedSignature = "malformed_signature",
        StaleTimestamp = "stale_timestamp",
        WrongSignature = "wrong_signature",
        WrongCredentials = "wrong_credentials",
        WrongVerifyToken = "wrong_verify_token",
        InflatesTooLarge = "inflates_too_large",
    }
}

impl Refusal {
    /// The text of the answer. It repeats nothing from the request.
    pub fn message(self) -> &'static str {
        match self {
            Self::Method => "this source does not take that method",
            Self::MissingSignature => "the signature is missing",
            Self::MissingHeader => "a header or field that goes with the signature is missing",
            Self::MalformedSignature => "the signature or its timestamp is malformed",
            Self::StaleTimestamp => "the signed time is too far from now",
            Self::WrongSignature => "the signature does not match",
            Self::WrongCredentials => "the Basic credentials are missing or wrong",
            Self::WrongVerifyToken => "the verify token does not match",
            Self::InflatesTooLarge => "the body is too large once inflated",
        }
    }

    pub(crate) fn status(self, missing_status: u16) -> u16 {
        match self {
            Self::Method => 405,
            Self::MissingSignature | Self::MissingHeader => missing_status,
            Self::MalformedSignature
            | Self::StaleTimestamp
            | Self::WrongSignature
            | Self::WrongCredentials => 401,
            Self::WrongVerifyToken => 403,
            Self::InflatesTooLarge => 413,
        }
    }
}
