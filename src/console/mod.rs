//! The read-only console: a static page, and the JSON that it asks for with its token.

use std::sync::Arc;

use actix_web::http::{StatusCode, header};
use actix_web::middleware::DefaultHeaders;
use actix_web::{HttpRequest, HttpResponse, web};
use anyhow::Result;
use hookgate_core::config::{Config, ConfigError, ExposeSecret};
use hookgate_core::source::Token;
use hookgate_toolbox::Toolbox;
use hookgate_toolbox::dead_letters::Filter;
use hookgate_toolbox::trace::Bounds;
use serde::Deserialize;
use serde_json::to_string;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use crate::operator::sources;

const TOKEN_KEY: &str = "consumer.console_token";
const MIN_TOKEN_LENGTH: usize = 16;
const LETTERS: i64 = 100;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

/// The console of the config in force, if that has a token.
pub type Current = Arc<dyn Fn() -> Option<Arc<Console>> + Send + Sync>;

pub struct Console {
    token: Token,
    config: Config,
    runtime: Handle,
    /// Opened when first needed, and again after a failure. Queries take turns on it.
    toolbox: Mutex<Option<Toolbox>>,
}

#[derive(Deserialize)]
#[serde(tag = "view", rename_all = "lowercase")]
enum Question {
    Status,
    Trace { id: String, source: Option<String> },
    Letters { source: Option<String> },
    Letter { id: String },
}

impl Console {
    pub fn new(config: &Config) -> Result<Option<Arc<Self>>> {
        let Some(token) = Self::token(config)? else { return Ok(None) };
        let (config, runtime) = (config.clone(), Handle::current());
        Ok(Some(Arc::new(Self { token, config, runtime, toolbox: Mutex::default() })))
    }

    pub fn token(config: &Config) -> Result<Option<Token>, ConfigError> {
        let Some(reference) = &config.consumer.console_token else { return Ok(None) };
        let token = config.origin.secret(TOKEN_KEY, reference)?;
        let token = token.expose_secret().trim();
        if token.len() < MIN_TOKEN_LENGTH || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let cause = format!(
                "{TOKEN_KEY} must be {MIN_TOKEN_LENGTH} or more ASCII characters without spaces, \
                 as from `openssl rand -hex 24`"
            );
            return Err(config.origin.error_at(reference.span(), cause));
        }
        Ok(Some(Token::new(token.as_bytes())))
    }

    fn admits(&self, request: &HttpRequest) -> bool {
        let sent = request.headers().get(header::AUTHORIZATION);
        let sent = sent.and_then(|value| value.to_str().ok()?.split_once(' '));
        sent.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && self.token.matches(token.trim().as_bytes())
        })
    }

    /// The same JSON as the commands print. It blocks its thread.
    async fn answer(&self, question: Question) -> Result<String> {
        let mut slot = self.toolbox.lock().await;
        let toolbox = match slot.take() {
            Some(toolbox) => toolbox,
            None => Toolbox::open(self.config.clone()).await?,
        };
        let json = match question {
            Question::Status => to_string(&toolbox.status(&sources(&self.config, None)?).await?),
            Question::Trace { id, source } => {
                let sources = sources(&self.config, source.as_deref())?;
                to_string(&toolbox.trace(&sources, id.trim(), Bounds::DEFAULT).await?)
            }
            Question::Letters { source } => {
                let filter = Filter { source, ..Filter::default() };
                to_string(&toolbox.dead_letters(&filter, LETTERS).await?)
            }
            Question::Letter { id } => to_string(&toolbox.dead_letter(id.parse()?).await?),
        };
        *slot = Some(toolbox);
        Ok(json?)
    }
}

pub fn mount(app: &mut web::ServiceConfig, current: Current) {
    let headers = DefaultHeaders::new()
        .add((header::CONTENT_SECURITY_POLICY, POLICY))
        .add((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .add((header::REFERRER_POLICY, "no-referrer"))
        .add((header::CACHE_CONTROL, "no-store"));
    let scope = web::scope("/console").app_data(web::Data::new(current)).wrap(headers);
    let to_folder = async || web::Redirect::to("console/");
    app.service(
        scope.route("", web::get().to(to_folder)).route("/{file:.*}", web::get().to(serve)),
    );
}

async fn serve(current: web::Data<Current>, request: HttpRequest) -> HttpResponse {
    let Some(console) = current() else {
        return plain(StatusCode::NOT_FOUND, format!("The console is off; set {TOKEN_KEY}."));
    };
    let (content_type, text) = match request.match_info().query("file") {
        "" => ("text/html", include_str!("index.html")),
        "console.js" => ("text/javascript", include_str!("console.js")),
        "console.css" => ("text/css", include_str!("console.css")),
        "api" => return api(console, &request).await,
        _ => return plain(StatusCode::NOT_FOUND, "There is no such page.".into()),
    };
    HttpResponse::Ok().content_type(format!("{content_type}; charset=utf-8")).body(text)
}

async fn api(console: Arc<Console>, request: &HttpRequest) -> HttpResponse {
    if !console.admits(request) {
        return plain(StatusCode::UNAUTHORIZED, "The token is missing or wrong.".into());
    }
    let question = match web::Query::<Question>::from_query(request.query_string()) {
        Ok(question) => question.into_inner(),
        Err(error) => return plain(StatusCode::BAD_REQUEST, error.to_string()),
    };
    // Off this thread, which also answers /metrics and /readyz.
    let answer = web::block(move || console.runtime.block_on(console.answer(question))).await;
    match answer.unwrap_or_else(|error| Err(error.into())) {
        Ok(json) => HttpResponse::Ok().content_type("application/json").body(json),
        Err(error) => plain(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")),
    }
}

fn plain(status: StatusCode, text: String) -> HttpResponse {
    HttpResponse::build(status).content_type("text/plain; charset=utf-8").body(text)
}
