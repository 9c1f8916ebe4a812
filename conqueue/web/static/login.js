// A login link has filled in the token. Posting it tells the server which origin is ours.
document.querySelector("form.login").submit();
