"""What training costs, worked out without torch. The Train pane holds these formulas against real steps."""
