"""Setting ckptd up to run unattended, under systemd or cron."""
