from textual.await_complete import AwaitComplete
from textual.command import CommandList, CommandPalette


class Palette(CommandPalette):
    def dismiss(self, result: None = None) -> AwaitComplete:
        # Textual closes it twice for a double click beside it, and the second time crashes.
        return super().dismiss(result) if self.is_active else AwaitComplete()

    def _action_command_list(self, action: str) -> None:
        # Textual raises KeyError on a page key while the list is empty or not yet laid out.
        commands = self.query_one(CommandList)
        if commands.option_count and commands.size.height:
            super()._action_command_list(action)
