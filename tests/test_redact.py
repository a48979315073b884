import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoops.claude.output_filter import MAX_OUTPUT_BYTES, OutputFilter, encode_json
from autoops.config.secrets import collect_secrets
from autoops.redact import MASK, redact

SECRET = "Zq8xWv3k"
LONG_SECRET = SECRET * 5
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" + SECRET * 4


@pytest.mark.parametrize(
    "text",
    [
        f"DB_PASSWORD={SECRET}",
        f"export PGPASSWORD='a {SECRET} b'",
        f"SMTP_PASS={SECRET} MODE=fast",
        f"DB_PASSWORD_PROD={SECRET}",
        f"STRIPE_KEY={SECRET}",
        f"Server=db;Uid=app;Pwd={SECRET};Database=x",
        f"login failed, password: {SECRET}",
        f"login failed with password {SECRET}",
        f"the password is {SECRET}",
        f'{{"user": "a", "clientSecret": "x \\" {SECRET}"}}',
        f'body="{{\\"password\\":\\"{SECRET}\\"}}"',
        f"{{'api_key': '{SECRET}'}}",
        f"'password' => '{SECRET}',",
        f'password = "never closed {SECRET}',
        f"define('DB_PASSWORD', '{SECRET}');",
        f"<password>{SECRET}</password>",
        f"+  password: correct horse {SECRET}",
        f"-requirepass {SECRET}",
        f"+aws_secret_access_key = {SECRET}/{SECRET}",
        f"proxy_set_header X-Api-Key {SECRET};",
        f"mysql -u root -p{SECRET} shop",
        f"/usr/bin/mysqldump -p'{SECRET} x' shop",
        f"sshpass -p {SECRET} ssh host",
        f"redis-cli -h db -a {SECRET} ping",
        f"curl -s -u admin:{SECRET} https://host/",
        f"docker login -u me -p {SECRET}",
        f"ldapsearch -D cn=admin -w {SECRET}",
        f"openssl rsa -passin pass:{SECRET}",
        f"app --db-password {SECRET} --port 1",
        f"['app', '--token', '{SECRET}']",
        f"ALTER USER a WITH PASSWORD '{SECRET}';",
        f"CREATE USER a IDENTIFIED BY '{SECRET}';",
        f"CREATE USER shop IDENTIFIED BY {SECRET} DEFAULT TABLESPACE users;",
        f"alter user shop identified by {SECRET};",
        f"GRANT ALL ON *.* TO shop IDENTIFIED BY PASSWORD '*{SECRET}'",
        f'1700000000.1 [0 127.0.0.1:5000] "AUTH" "{SECRET}"',
        f'1700000000.1 [0 127.0.0.1:5000] "auth" "shop" "a {SECRET}"',
        f'"HELLO" "3" "AUTH" "default" "{SECRET}" "SETNAME" "web"',
        f'{{"line": "\\"AUTH\\" \\"{SECRET}\\""}}',
        f"rabbitmqctl add_user shop {SECRET}",
        f"rabbitmqctl -n rabbit@mq change_password 'shop' 'a {SECRET}'",
        f"postgres://app:{SECRET}@db/app",
        f"postgres://app:p@{SECRET}@db/app",
        f"amqp://app:a/{SECRET}@mq",
        f"redis://:{SECRET}@cache",
        f"app:{SECRET}@tcp(db:3306)/app",
        f"https://{LONG_SECRET}@github.com/a/b",
        f"GET /cb?code=1&access_token={SECRET}&x=1 HTTP/1.1",
        f"https://a.blob.core.windows.net/c?sv=1&sig={SECRET}",
        f"https://hooks.slack.com/services/T0/B0/{SECRET}",
        f"https://api.telegram.org/bot123456789:AA{LONG_SECRET}/send",
        f"Authorization: Basic {SECRET}==",
        f'"Authorization": "Bearer {SECRET}"',
        f"Cookie: theme=dark; sid={SECRET}",
        f"using ghp_{LONG_SECRET}",
        f"using sk-ant-api03-{LONG_SECRET}",
        f"using eyJ{LONG_SECRET}.eyJ{LONG_SECRET}.{LONG_SECRET}",
        f"root:$6$salt${LONG_SECRET}:19000:0",
        f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n-----END RSA PRIVATE KEY-----",
        f'"-----BEGIN PRIVATE KEY-----\\n{SECRET}',
        f"+{KEY_LINE}",
        *(f"Authorization: {scheme} {SECRET}" for scheme in ("Bot", "ApiKey", "SSWS", "Acme-V2")),
        f'Authorization: Digest username="app", response="{SECRET}"',
        f"[(b'authorization', b'Basic {SECRET}')]",
        f"map[Authorization:[Bearer {SECRET}]]",
        f"{{'HTTP_COOKIE': 'sid={SECRET}'}}",
        f"Ocp-Apim-Subscription-Key: {SECRET}",
        f'{{"name": "DB_PASSWORD", "value": "{SECRET}"}}',
        f'{{"value": "{SECRET}", "name": "API_TOKEN"}}',
        f"+  - name: DB_PASSWORD\n+    value: {SECRET}",
        f'<add key="ClientSecret" value="{SECRET}"/>',
        f'<property name="db.password">{SECRET}</property>',
        f"jdbc:oracle:thin:shop/{SECRET}@db:1521/shop",
        f"jdbc:sqlserver://db;user=shop;password={SECRET};encrypt=true",
        f"sqlplus -s shop/{SECRET}@db",
        f"next=mysql%3A%2F%2Fshop%3A{SECRET}%40db",
        f"/login?next=%2F%3Ftoken%3D{SECRET}",
        f"/oauth?code={LONG_SECRET}&state=7",
        f"AUTH shop {SECRET}",
        f"token=b'a {SECRET}'",
        f'"secret": [ "a", "{SECRET}" ]',
        f"smtpPass: {SECRET}",
        f"new PDO('pgsql:host=db', 'shop', '{SECRET}')",
        f"htpasswd -bc users shop {SECRET}",
        f"snmpwalk -v2c -c {SECRET} switch",
        f"proxy_pass http://shop:{SECRET}@backend;",
        f"cannot connect to postgres://app:{SECRET}... (20 error lines)",
        f"Authorization: AWS4-HMAC-SHA256 Credential=a/b, SignedHeaders=host, Signature={SECRET}",
        f'Authorization: OAuth oauth_nonce="a", oauth_signature="{SECRET}"',
        f'Authorization: Signature keyId="a",signature="{SECRET}"',
        f'{{"Name": "/shop/DB_PASSWORD", "Type": "SecureString", "Value": "{SECRET}"}}',
        f'["DB_PASSWORD", "{SECRET}"]',
        f"<name>db.password</name>\n  <value>{SECRET}</value>",
        f"define( 'AUTH_SALT', '{SECRET}' );",
        f"+user default on >{SECRET} ~* +@all",
        f"SET PASSWORD FOR 'shop'@'%' = '{SECRET}'",
        f"https://chat.example.org/hooks/{LONG_SECRET}",
        f"echo 'root:{SECRET}' | chpasswd",
    ],
)
def test_redact_secret_is_masked(text):
    assert SECRET not in redact(text)
    assert redact(redact(text)) == redact(text)


@pytest.mark.parametrize(
    "text",
    [
        'FATAL: password authentication failed for user "app"',
        "/etc/passwd: changed",
        "/etc/passwd-: mode 644, was 600",
        "/run/secrets/db_password: Is a directory",
        r"C:\app\secret: Access is denied",
        "Failed password for root from 192.0.2.1 port 22 ssh2",
        "Access denied for user 'a'@'localhost' (using password: YES)",
        "passwd: password updated successfully",
        "sudo: bob : TTY=pts/0 ; PWD=/home/bob ; COMMAND=/bin/ls",
        "PasswordAuthentication no",
        "passwd:         files systemd",
        "upgrade passwd:amd64 1:4.13 1:4.14",
        "initdb --auth-local peer",
        "password_file = /etc/restic/pass",
        "invalid token: expired",
        "SyntaxError: Unexpected token '<'",
        "max_tokens=100 bypass=1 passed=12",
        "pam_unix(sshd:auth): authentication failure; user=root",
        "mysql -P3306 -p shop; mkdir -p /srv/a",
        "http://host:8080/users/a@example.org",
        "https://host/a and mail to bob@example.org",
        "the bearer of bad news",
        "+    proxy_pass http://127.0.0.1:8080;",
        "-    fastcgi_pass unix:/run/php/php8.2-fpm.sock;",
        "location / { proxy_pass http://app1:80/; }",
        "ProxyPass / http://app1/",
        "password_encryption = scram-sha-256",
        "smtp_sasl_password_maps = hash:/etc/postfix/sasl",
        "authorization failed for user1234567",
        "the device identified by UUID 1234 is missing",
        "CREATE USER shop IDENTIFIED BY RANDOM PASSWORD",
        '1700000000.1 [0 127.0.0.1:5000] "GET" "auth"',
        "rabbitmqctl set_user_tags shop administrator",
        "AUTH failed for 192.0.2.1",
        '{"name": "DB_HOST", "value": "db1"}',
        "GET /error?code=500",
        "proxy_set_header X-Auth-Token $http_x_auth_token;",
        "connecting to http://db:5432...",
        "/srv/shop.git/hooks/post-receive failed",
        "task-runner-with-a-very-long-name-1 started",
        "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    ],
)
def test_redact_non_secret_text_is_unchanged(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    "template",
    [
        "Authorization: Bot {}",
        "fastcgi_param APP_SECRET {};",
        'set $api_key "{}";',
        "SetEnv DB_PASSWORD {} # shop",
        "IDENTIFIED BY {};",
        '"AUTH" "{}"',
        "rabbitmqctl add_user shop {}",
    ],
)
def test_redact_short_value_in_secret_position_is_masked(template):
    assert redact(template.format("plum")) == template.format(MASK)


def test_redact_preserves_surrounding_text():
    assert redact(f"GET /?token={SECRET}&page=2 200") == f"GET /?token={MASK}&page=2 200"
    assert redact(f'{{"password": "{SECRET}", "a": 1}}') == f'{{"password": "{MASK}", "a": 1}}'


@given(st.text(st.characters(categories=("L", "N", "P", "S")), min_size=12, max_size=40))
def test_redact_any_quoted_password_is_masked(password):
    assert redact(encode_json({"password": f"x{password}"})) == f'{{"password":"{MASK}"}}'


@pytest.mark.parametrize(
    "repeated_text",
    [
        *("a", " ", "password", 'token="', "://a:", "mysql ", "--", "eyJ", "sk-", "secret_", "\n"),
        *("authorization: ", 'name="', 'value="', 'token=["', "%3A%2F%2F", "AUTH ", "new PDO('"),
        *("grant ", "IDENTIFIED BY ", '"AUTH" "', "rabbitmqctl add_user "),
    ],
)
def test_redact_runs_in_linear_time(repeated_text):
    def measure_cpu_s(size):
        text, start_cpu_s = repeated_text * (size // len(repeated_text)), time.process_time()
        redact(text)
        return time.process_time() - start_cpu_s

    # Quadratic work would take 100 times as long.
    assert measure_cpu_s(40_000) < 30 * measure_cpu_s(4_000) + 0.05


def test_redact_configured_secrets_are_masked_in_any_position(instance):
    instance.write_config("")
    (instance.directory / "restic.pass").write_text("open sesame\n")
    ctx = instance.open_context(
        '[notify]\nurls = ["pover://u1s2e3r4k5e6y@t1o2k3e4n5x"]\n'
        '[[service]]\nname = "a"\ncommand = ["a", "--password", "swordfish"]\n'
        'env = { DB_PASS = "plainwords", MODE = "production" }\n'
        '[[backup]]\nname = "b"\nsources = ["/srv"]\nrestic = "/r"\npassword_file = "restic.pass"\n'
    )

    text = redact(
        "t1o2k3e4n5x swordfish plainwords open sesame production", collect_secrets(ctx.config)
    )

    assert text == f"{MASK} {MASK} {MASK} {MASK} production"


def test_output_filter_diff_is_opt_in_and_redacted(instance):
    value = {"evidence": {"diff": f"+listen 81\n+password = {SECRET}", "api_token": SECRET}}

    default_output = encode_json(OutputFilter(instance.open_context("").config).filter_value(value))
    output = encode_json(
        OutputFilter(instance.open_context("[claude]\ndiffs = true").config).filter_value(value)
    )

    assert ("listen 81" in default_output, "listen 81" in output) == (False, True)
    assert SECRET not in default_output + output


def test_output_filter_large_result_is_truncated_and_flagged(instance):
    value = {"summary": "caf\udce9", "groups": [{"lines": ["x" * 500] * 5}] * 150}

    output = OutputFilter(instance.open_context("").config).filter_value(value)

    assert len(encode_json(output).encode()) <= MAX_OUTPUT_BYTES + 20
    assert (output["summary"], output["truncated"]) == ("caf\\udce9", True)
