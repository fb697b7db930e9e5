<?php

add_action('after_setup_theme', fn () => register_nav_menu('main', 'Main'));
