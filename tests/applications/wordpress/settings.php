<?php

/**
 * Stands in for wp-config.php. The environment gives WORDPRESS_ROOT, MYSQL_PORT and REDIS_PORT.
 */

define('ABSPATH', getenv('WORDPRESS_ROOT') . '/');
define('WP_CONTENT_DIR', __DIR__ . '/content');
define('WP_DEFAULT_THEME', 'plain');

define('DB_HOST', '127.0.0.1:' . getenv('MYSQL_PORT'));
define('DB_NAME', 'wordpress');
define('DB_USER', 'wordpress');
define('DB_PASSWORD', '');
define('DB_CHARSET', 'utf8mb4');
define('DB_COLLATE', '');
$table_prefix = 'wp_';

// Answers hold links, which must not depend on the server's port.
define('WP_HOME', 'http://blog.test');
define('WP_SITEURL', WP_HOME);
$_SERVER['HTTP_HOST'] = $_SERVER['SERVER_NAME'] = 'blog.test';

define('WP_HTTP_BLOCK_EXTERNAL', true);
define('DISABLE_WP_CRON', true);
define('AUTOMATIC_UPDATER_DISABLED', true);
define('DISALLOW_FILE_MODS', true);
define('WP_DISABLE_FATAL_ERROR_HANDLER', true);

require_once ABSPATH . 'wp-includes/plugin.php';
// WP_HTTP_BLOCK_EXTERNAL still lets the site call itself.
add_filter('pre_http_request', fn () => new WP_Error('blocked', 'This site makes no requests.'));
add_filter('pre_wp_mail', fn () => true);
