// Every URL of a session starts with its secret prefix. This script saves the prefix in local
// storage, which, unlike a cookie, is private to one port. The login page then uses it to redirect
// a bookmark or a typed URL into the session.

const STORAGE_KEY = "session-prefix";
const SESSION_PREFIX = /^\/s\/[0-9a-f]+(?=\/)/;

const prefix = location.pathname.match(SESSION_PREFIX)?.[0] ?? "";
const storedPrefix = localStorage.getItem(STORAGE_KEY);

if (!document.getElementById("token")) {
  if (prefix) localStorage.setItem(STORAGE_KEY, prefix);
} else if (storedPrefix === prefix) {
  localStorage.removeItem(STORAGE_KEY); // the session has ended
} else if (storedPrefix && !new URLSearchParams(location.search).has("token")) {
  const path = location.pathname.slice(prefix.length);
  location.replace(storedPrefix + path + location.search + location.hash);
}
