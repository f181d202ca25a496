# Is a small VNC server: vnc_server.pl PORT RESPONSE. Its screen is red, and it prints the input that it gets.
# With a RESPONSE, it asks for a password. That is the answer, in hex, to a challenge of sixteen zeros.
use strict;
use IO::Socket::INET;

my ($port, $response) = @ARGV;
my ($width, $height) = (64, 48);
my $listener = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$port", Listen => 8, ReuseAddr => 1) or die $!;
my $client;
$| = 1;
print "listening\n";

sub take {
    my $data = "";
    read($client, $data, $_[0]) == $_[0] or exit;
    return $data;
}

while ($client = $listener->accept) {
    fork or last;
    close $client;
}

print $client "RFB 003.008\n";
take(12);
print $client pack("CC", 1, $response ? 2 : 1);
take(1);
if ($response) {
    print $client "\0" x 16;
    if (unpack("H*", take(16)) ne $response) {
        print $client pack("N N/a", 1, "password check failed");
        exit;
    }
}
print $client pack("N", 0);
take(1);
print $client pack("nn CCCC nnn CCC x3 N/a", $width, $height, 32, 24, 0, 1, 255, 255, 255, 0, 8, 16, "<img src=x>");

while (1) {
    my $type = ord take(1);
    if ($type == 0) {
        take(19);
    } elsif ($type == 2) {
        print "encodings @{[unpack('l>*', take(4 * unpack('xn', take(3))))]}\n";
    } elsif ($type == 3) {
        next if ord take(9);    # Nothing changes, so an incremental request gets no answer.
        print $client pack("Cxn nnnnN", 0, 1, 0, 0, $width, $height, 0), "\xff\0\0\0" x ($width * $height);
    } elsif ($type == 4) {
        printf "key %d %d\n", unpack("Cx2N", take(7));
    } elsif ($type == 5) {
        printf "pointer %d %d %d\n", unpack("Cnn", take(5));
    } else {
        die "Unknown message $type";
    }
}
